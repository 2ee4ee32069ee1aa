from fastapi import FastAPI
from pydantic import BaseModel
from with_openai import chat

app = FastAPI()


class Question(BaseModel):
    input: str


@app.post("/chat")
def answer(question: Question):
    return chat(question.input)  # QUESTION
