"""The typed answer, as the frameworks take it."""

from pydantic import BaseModel


class Answer(BaseModel):
    text: str


def text_of(output):
    return output.text if isinstance(output, Answer) else output
