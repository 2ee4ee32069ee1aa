from fastapi import FastAPI
from pydantic import BaseModel
from shop.agent import answer

app = FastAPI()


class Question(BaseModel):
    message: str


@app.post("/chat")
def chat(question: Question):
    return answer(question.message)
