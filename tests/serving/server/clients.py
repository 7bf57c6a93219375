"""`python clients.py LIBRARY URL` uses a server through that library, and prints what it got as JSON.

It is a process of its own, since these libraries change the one that imports them. It reaches only loopback.
"""

import json
import os
import sys

import pydantic

QUESTION = [{"role": "user", "content": "plastic chip visa"}]
elsewhere = []


class Label(pydantic.BaseModel):
    """The message's topic."""

    topic: str


def only_loopback(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect"):
        host = arguments[1][0] if event == "socket.connect" else arguments[0]
        if host != "127.0.0.1":
            elsewhere.append(str(host))
            raise OSError("only the test's own server may be reached")


def langchain(url):
    from langchain_openai import ChatOpenAI

    for responses in (False, True):
        model = ChatOpenAI(model="memory", base_url=url, api_key="none", use_responses_api=responses)
        yield (first := model.invoke(QUESTION)).text
        yield "".join(chunk.text for chunk in model.stream(QUESTION))
        yield model.invoke([*QUESTION, first, *QUESTION]).text
        yield model.bind_tools([Label]).invoke(QUESTION).text
        for method in ("json_schema", "function_calling", "json_mode"):
            yield model.with_structured_output(Label, method=method).invoke(QUESTION).topic


def litellm(url):
    import litellm

    server = {"model": "openai/memory", "api_base": url, "api_key": "none"}
    first = litellm.completion(**server, messages=QUESTION, stop=["\n"], user="someone").choices[0].message
    yield first.content
    chunks = litellm.completion(**server, messages=[*QUESTION, first, *QUESTION], stream=True)
    yield "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    reply = litellm.completion(**server, messages=QUESTION, response_format=Label)
    yield json.loads(reply.choices[0].message.content)["topic"]
    tools = [{"type": "function", "function": {"name": "Label", "parameters": Label.model_json_schema()}}]
    reply = litellm.completion(**server, messages=QUESTION, tools=tools, tool_choice="required")
    yield json.loads(reply.choices[0].message.tool_calls[0].function.arguments)["topic"]
    yield litellm.responses(**server, input=QUESTION).output_text
    events = litellm.responses(**server, input=QUESTION, stream=True)
    yield "".join(event.delta for event in events if event.type == "response.output_text.delta")


if __name__ == "__main__":
    os.environ |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION"}
    sys.addaudithook(only_loopback)
    answers = list({"langchain": langchain, "litellm": litellm}[sys.argv[1]](sys.argv[2]))
    print(json.dumps({"answers": answers, "elsewhere": elsewhere}))
