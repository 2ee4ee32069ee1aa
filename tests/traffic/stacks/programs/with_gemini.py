from google import genai
from shop import find, refund

client = genai.Client()
OPTIONS = {"model": "gemini-2.5-flash", "config": {"tools": [find, refund]}}


def generated(question):
    return client.chats.create(**OPTIONS).send_message(question).text


async def streamed(question):
    chunks = await client.aio.chats.create(**OPTIONS).send_message_stream(question)
    return "".join([chunk.text or "" async for chunk in chunks])
