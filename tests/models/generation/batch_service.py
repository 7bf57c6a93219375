"""Answers a file of requests as OpenAI's Batch API does."""

import json


def records(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def reply(request, text, finish="stop"):
    choices = [
        {"index": index, "message": {"role": "assistant", "content": text}, "finish_reason": finish}
        for index in range(request["body"].get("n", 1))
    ]
    usage = {"prompt_tokens": 50, "completion_tokens": 7 * len(choices)}
    response = {"status_code": 200, "request_id": "req", "body": {"choices": choices, "usage": usage}}
    return {"id": "batch_req", "custom_id": request["custom_id"], "response": response, "error": None}


def save(requests, lines):
    path = requests.with_name(requests.name.replace("requests", "replies"))
    path.write_text("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines), encoding="utf-8")
    return path


def answer(requests, write):
    return save(requests, [reply(one, write(one["body"])) for one in reversed(records(requests))])
