from shop.agent import answer


def task(input):
    return answer(input)
