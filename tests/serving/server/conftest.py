import threading
from contextlib import ExitStack

import httpx2
import openai
import pytest

from rft.core.config.model import BackendSettings
from rft.serving.opening import ModelFolder
from rft.serving.server.app import make_server
from rft.serving.server.guard import Access
from rft.serving.server.listening import bind, url_of
from rft.serving.server.service import open_service


class Served:
    def __init__(self, service, url, key):
        self.service, self.url = service, url
        self.http = httpx2.Client(base_url=url, trust_env=False, timeout=60)
        self.openai = openai.OpenAI(
            base_url=f"{url}/v1", api_key=key or "none", max_retries=0, http_client=self.http
        )

    def ask(self, question, model="memory", **options):
        messages = [{"role": "user", "content": question}]
        return self.openai.chat.completions.create(model=model, messages=messages, **options)

    def answer(self, question, model="memory"):
        return self.ask(question, model).choices[0].message.content

    def feedback(self, id, **verdict):
        return self.http.post("/v1/feedback", json={"id": id, **verdict})


@pytest.fixture
def serve():
    """Starts a real server in a thread, on a free port of the loopback address."""
    with ExitStack() as stack:

        def start(path, *, key=None, max_requests=256, backend=None, **options):
            folder = ModelFolder(path, backend or BackendSettings(name="transformers"))
            service = stack.enter_context(open_service(folder, **options))
            server = make_server(service, Access(key=key, max_requests=max_requests), logs=False)
            bound = stack.enter_context(bind("127.0.0.1", 0))
            bound.listen(128)
            thread = threading.Thread(target=server.run, args=([bound],), daemon=True)
            thread.start()
            stack.callback(thread.join, 30)
            stack.callback(setattr, server, "should_exit", True)
            served = Served(service, url_of(bound), key)
            stack.callback(served.http.close)
            return served

        yield start


@pytest.fixture
def run(finished):
    return finished(
        **{"sampling.n": 1, "memory.form": "turns", "memory.written": False, "memory.per_answer": 8}
    )


@pytest.fixture
def served(serve, run):
    return serve(run.path)
