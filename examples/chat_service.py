"""A FastAPI service with ordinary troubles: `uvicorn chat_service:app --app-dir examples`.

Its only use of aco is `aco.asgi` and one attribute. chat_traffic.py runs it and sends it requests.
"""

import asyncio
import re
import time

from fastapi import Body, FastAPI

import aco

app = aco.asgi(FastAPI())
EMAIL = re.compile(r"[\w.]+@[\w.]+")


def redact(text):
    return EMAIL.sub("<email>", text)  # Quadratic in the length of a word without an @.


def load_profile(user):
    time.sleep(0.4)  # Stands for a synchronous database client, which blocks the event loop.
    return {"user": user}


@app.post("/chat")
async def chat(text: str = Body(embed=True)):
    aco.annotate(characters=len(text))
    prompt = redact(text)
    await asyncio.sleep(0.005)  # Stands for the model.
    return {"reply": prompt[:20]}


@app.get("/users/{user}")
async def profile(user: str):
    return load_profile(user)
