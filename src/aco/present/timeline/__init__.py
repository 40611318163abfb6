"""A session as a timeline: `timeline` gives its slices, which `export` and `web` draw."""
