from shop.agent import answer


async def task(input):
    return await answer(input)
