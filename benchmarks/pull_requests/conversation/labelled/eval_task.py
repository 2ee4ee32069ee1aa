from shop.agent import answer


def task(input, history):
    return answer(input, history)
