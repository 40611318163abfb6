"""`aco.asgi`: a step for each HTTP request of an ASGI application."""
