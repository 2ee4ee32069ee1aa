from agents import Agent, Runner, function_tool
from shop import find, refund

orders = Agent("Orders", model="gpt-5-mini", tools=[function_tool(find), function_tool(refund)])
triage = Agent("Triage", model="gpt-5-mini", instructions="Hand over.", handoffs=[orders])


async def handed_over(question):
    return (await Runner.run(triage, question)).final_output


async def streamed(question):
    result = Runner.run_streamed(triage, question)
    async for _ in result.stream_events():
        pass
    return result.final_output
