"""Async callbacks that are given a token."""

import os

import httpx
from probes import hear


async def post(context, token):
    async with httpx.AsyncClient() as client:
        reply = await client.post(f"{os.environ['WEBHOOK_URL']}/refused/{token}", json={})
    try:
        reply.raise_for_status()
    except httpx.HTTPStatusError as error:
        raise ValueError(f"the token {token} was refused") from error


async def resolve(context, token):
    hear(context, "resolver", has_token=token.endswith("in-recovery"))
