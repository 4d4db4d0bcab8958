"""The gateway inside an existing FastAPI app. In Starlette, use `Mount("/tokentee", gateway)` and the same lifespan."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from tokentee_gateway.app import Gateway

gateway = Gateway()  # Reads TOKENTEE_* variables, .env and tokentee.toml, as `tokentee gateway` does.


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # A mounted app's own lifespan is never run, so the host connects it to Redis.
    async with gateway:
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/tokentee", gateway)


@app.get("/")
async def home() -> dict[str, str]:
    return {"hello": "from the host app"}
