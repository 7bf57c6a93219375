import socket
import sqlite3
import threading
import time
from contextlib import ExitStack, closing

import httpx2
import openai
import pytest

import rft
from rft.core.config.model import BackendSettings
from rft.runs.store.folder import RunFolder
from rft.serving.opening import ModelFolder
from rft.serving.server.app import make_server
from rft.serving.server.guard import Access
from rft.serving.server.listening import bind, url_of
from rft.serving.server.service import open_service
from tests.diagnosis.known import write_jsonl
from tests.memory.embedders import WordEmbedder
from tests.scripted import topic_rows, write_rows

QUESTION = "plastic chip visa as a loan"
CHAT = "/v1/chat/completions"


def chat(content=QUESTION, **fields):
    return {"model": "memory", "messages": [{"role": "user", "content": content}], **fields}


def eventually(holds):
    for _ in range(3000):
        if holds():
            return True
        time.sleep(0.02)
    return False


class Served:
    def __init__(self, service, server, url, key, stop):
        self.service, self.server, self.url, self.stop = service, server, url, stop
        self.http = httpx2.Client(base_url=url, trust_env=False, timeout=60)
        self.openai = openai.OpenAI(
            base_url=f"{url}/v1", api_key=key or "none", max_retries=0, http_client=self.http
        )

    def ask(self, question, model="memory", **options):
        messages = [{"role": "user", "content": question}]
        return self.openai.chat.completions.create(model=model, messages=messages, **options)

    def answer(self, question, model="memory", **options):
        return self.ask(question, model, **options).choices[0].message.content

    def feedback(self, id, **verdict):
        return self.http.post("/v1/feedback", json={"id": id, **verdict})

    def correct(self, question, answer="loan", lesson=None, **options):
        id = self.ask(question, **options).id
        return self.feedback(id, correct=False, answer=answer, lesson=lesson).json()

    def page(self, route, body=None, **query):
        reply = self.http.request("POST" if body else "GET", f"/page/{route}", json=body, params=query)
        return reply.raise_for_status().json()

    def connect(self, sending=""):
        connection = socket.create_connection(("127.0.0.1", int(self.url.rpartition(":")[2])), timeout=60)
        connection.sendall(sending.encode())
        return connection

    def begin(self, body, length=None):
        head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        return self.connect(f"{head}Content-Length: {length or len(body)}\r\n\r\n{body}")


@pytest.fixture
def serve():
    """Starts a real server in a thread, on a free port of the loopback address."""
    with ExitStack() as servers:

        def start(
            path,
            *,
            backend=None,
            upstream=None,
            logs=True,
            rows=False,
            precision=None,
            fallback=None,
            **access,
        ):
            stack = servers.enter_context(ExitStack())
            backend = BackendSettings(name="server", url=upstream.url, retries=0) if upstream else backend
            folder = ModelFolder(path, backend or BackendSettings(name="transformers"), precision=precision)
            service = stack.enter_context(
                open_service(folder, hosted_model=upstream and "any", logs=logs, rows=rows, fallback=fallback)
            )
            server = make_server(service, Access(**access), logs=False)
            bound = stack.enter_context(bind("127.0.0.1", 0))
            bound.listen(server.config.backlog)
            thread = threading.Thread(target=server.run, args=([bound],), daemon=True)
            thread.start()
            stack.callback(thread.join, 30)
            stack.callback(setattr, server, "should_exit", True)
            served = Served(service, server, url_of(bound), access.get("key"), stack.close)
            stack.callback(served.http.close)
            return served

        yield start


@pytest.fixture
def real_run(tmp_path, tiny_model, word_embedder):
    settings = {"task": "labels", "data.train": write_rows(tmp_path / "rows.csv", topic_rows(24))}
    settings |= {"model.name": tiny_model(), "model.dtype": "float32", "backend": "transformers"}
    settings |= {"method": "cases_only", "rounds": 1, "sampling.n": 1, "dpo.learning_rate": 0.02}
    settings |= {"memory.k": 1, "memory.background": 0, "run_dir": tmp_path / "run"}
    return RunFolder(rft.train(settings).run_dir)


@pytest.fixture
def sql_run(finished, policy, tmp_path):
    with closing(sqlite3.connect(tmp_path / "staff.sqlite")) as database, database:
        database.execute("CREATE TABLE staff (name TEXT, pay INT)")
        database.executemany("INSERT INTO staff VALUES (?, ?)", [(f"n{i}", 100 + i) for i in range(12)])
    rows = [
        {"question": f"pay of n{i}", "answer": f"SELECT pay FROM staff WHERE name = 'n{i}'"}
        for i in range(12)
    ]
    policy.script = lambda request, rng: "SELECT name FROM staff"
    data = {
        "data.train": write_jsonl(tmp_path / "rows.jsonl", rows),
        "task.database": tmp_path / "staff.sqlite",
    }
    return finished(task="sql", method="memory_only", **data)


@pytest.fixture
def run(finished):
    return finished(
        **{"sampling.n": 1, "memory.form": "turns", "memory.written": False, "memory.per_answer": 8}
    )


@pytest.fixture
def memory(run):
    """The run's, as another process has it open."""
    return rft.Memory.open(run.path, embedder=WordEmbedder())


@pytest.fixture
def served(serve, run, policy):
    served = serve(run.path)
    policy.requests.clear()
    return served
