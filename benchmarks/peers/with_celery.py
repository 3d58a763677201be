"""The textbook service: a FastAPI route that inserts and publishes, and a Celery task for each turn.

python -m benchmarks.peers.with_celery api PORT | worker SLOTS
"""

import os
import sys

import anthropic
import uvicorn
from celery import Celery
from fastapi import FastAPI
from pydantic import BaseModel
from sqlalchemy import JSON, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from benchmarks.peers.conversation import answer, ask_as_the_sdk_shows

engine = create_engine(os.environ["PEER_DATABASE_URL"])
celery = Celery("peer", broker=os.environ["PEER_BROKER_URL"])
client = anthropic.Anthropic()
api = FastAPI()


class Base(DeclarativeBase):
    pass


class Run(Base):
    __tablename__ = "runs"

    id: Mapped[int] = mapped_column(primary_key=True)
    repo: Mapped[str]
    status: Mapped[str] = mapped_column(default="queued")
    messages: Mapped[list] = mapped_column(JSON)


class NewRun(BaseModel):
    repo: str
    request: str


@api.post("/v1/runs", status_code=202)
def submit(new: NewRun):
    with Session(engine, expire_on_commit=False) as session:
        run = Run(repo=new.repo, messages=[{"role": "user", "content": new.request}])
        session.add(run)
        session.commit()
    take_turn.delay(run.id)
    return {"id": run.id, "status": run.status}


@celery.task(name="turn")
def take_turn(run_id):
    with Session(engine) as session:
        messages = session.get_one(Run, run_id).messages
    added = answer(ask_as_the_sdk_shows(client, messages))
    goes_on = len(added) > 1
    with Session(engine) as session:
        run = session.get_one(Run, run_id)
        run.messages, run.status = messages + added, "running" if goes_on else "succeeded"
        session.commit()
    if goes_on:
        take_turn.delay(run_id)


if __name__ == "__main__":
    part, number = sys.argv[1:]
    if part == "api":
        Base.metadata.create_all(engine)
        uvicorn.run(api, port=int(number))
    else:
        celery.worker_main(["worker", "--pool=threads", f"--concurrency={number}"])
