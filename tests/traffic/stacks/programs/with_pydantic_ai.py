from pydantic_ai import Agent
from shop import find, refund

on_openai = Agent("openai:gpt-5-mini", tools=[find, refund])
on_anthropic = Agent("anthropic:claude-haiku-4-5", tools=[find, refund])


async def run(question):
    return (await on_openai.run(question)).output


async def streamed(question):
    async with on_anthropic.run_stream(question) as result:
        return await result.get_output()
