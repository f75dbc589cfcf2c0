"""The gym's web application, for gunicorn. It uses Flask and SQLAlchemy."""

import os
import time

from flask import Flask, request
from gym import Membership, SignedUp, outbox
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

from sagalab.coordinator import SyncClient

url = os.environ["SAGALAB_DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:", 1)
engine = create_engine(url)
web = Flask(__name__)
sagas = SyncClient()
# So that the master has a connection, and a thread, when it forks its workers.
assert sagas.get(Membership, "nobody") is None


@web.post("/members/<id>")
def sign_up(id):
    with Session(engine) as session:
        session.execute(text("INSERT INTO members VALUES (:id)"), {"id": id})
        outbox.start(session, Membership, SignedUp(name=id), id=id)
        time.sleep(0.01)  # Most kills then strike an open transaction.
        if "declined" in request.args:
            return "", 402
        session.commit()
    return "", 201


@web.get("/members/<id>")
def member(id):
    return sagas.result(Membership, id, timeout_s=20)
