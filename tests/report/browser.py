"""Chromium, driven through its DevTools pipe. It opens no port, and reaches only the loopback address."""

import base64
import json
import select
import subprocess
import time

_FLAGS = (
    *("--headless", "--remote-debugging-pipe", "--disable-gpu", "--hide-scrollbars", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-extensions"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # Containers run tests as root, where the sandbox refuses to start. Only the tests' own pages are opened.
    *("--no-sandbox", "--disable-dev-shm-usage"),
)
_PATIENCE = 120
_SETTLED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


class Browser:
    def __init__(self, program, profile):
        # Chromium reads commands from descriptor 3, and answers on 4.
        wiring = 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'
        self._process = subprocess.Popen(
            ["sh", "-c", wiring, "sh", program, *_FLAGS, f"--user-data-dir={profile}", "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self._unread, self._sent, self._session, self._events = b"", 0, {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")

    def close(self):
        self._process.stdin.close()
        try:
            self._process.wait(20)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._process.stdout.close()

    def call(self, method, **params):
        self._sent += 1
        command = {"id": self._sent, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != self._sent:
            pass
        assert "error" not in message, message
        return message["result"]

    def open(self, path, *, width=1200, height=800, scheme="light", enforce_policy=True):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.call("Page.setBypassCSP", enabled=not enforce_policy)
        self._events.clear()
        self.call("Page.navigate", url=path if isinstance(path, str) else path.resolve().as_uri())
        while not self._seen("Page.loadEventFired"):
            self._receive()

    def go(self, step):
        """Back or Forward, within a page or between two."""
        history = self.call("Page.getNavigationHistory")
        self._events.clear()
        self.call(
            "Page.navigateToHistoryEntry", entryId=history["entries"][history["currentIndex"] + step]["id"]
        )
        while not any(map(self._seen, ("Page.navigatedWithinDocument", "Page.frameStoppedLoading"))):
            self._receive()
        self.evaluate(_SETTLED)

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def texts(self, selector):
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(one => one.textContent)"
        )

    def click(self, selector):
        """Every match, and then wait for the events that this queues."""
        self.evaluate(
            f"document.querySelectorAll({json.dumps(selector)}).forEach(one => one.click()); {_SETTLED}"
        )

    def type(self, selector, text):
        self.evaluate(f"(box => (box.focus(), box.select()))(document.querySelector({json.dumps(selector)}))")
        self.call("Input.insertText", text=text)

    def press(self, key, *, control=False):
        code = {"Enter": 13, "Tab": 9, "Escape": 27, "ArrowDown": 40}[key]
        keys = {"key": key, "windowsVirtualKeyCode": code, "modifiers": 2 * control}
        self.call(
            "Input.dispatchKeyEvent", type="keyDown", text="\r" * (key == "Enter" and not control), **keys
        )
        self.call("Input.dispatchKeyEvent", type="keyUp", **keys)

    def wait_for(self, selector, text=""):
        """Until a match holds `text`. Gives the texts of all."""
        for _ in range(_PATIENCE * 10):
            if any(text in one for one in self.texts(selector)):
                return self.texts(selector)
            time.sleep(0.02)
        raise AssertionError(f"{selector} never held {text!r}: {self.texts('main')}")

    def choose(self, selector, value):
        self.evaluate(
            f"(box => {{ box.value = {json.dumps(value)};"
            "for (const kind of ['input', 'change']) box.dispatchEvent(new Event(kind)) })"
            f"(document.querySelector({json.dumps(selector)}))"
        )

    def screenshot(self, path, **options):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot", **options)["data"]))

    def requests(self):
        """Since the page was opened, but for its embedded images."""
        urls = [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]
        return [url for url in urls if not url.startswith("data:")]

    def errors(self):
        """Exceptions, and whatever the policy refused."""
        logged = [event["entry"] for event in self._seen("Log.entryAdded")]
        return [*self._seen("Runtime.exceptionThrown"), *(one for one in logged if one["level"] == "error")]

    def _seen(self, method):
        return [event["params"] for event in self._events if event.get("method") == method]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], _PATIENCE)[0], "Chromium does not answer"
            chunk = self._process.stdout.read(2**20)
            assert chunk, "Chromium has ended"
            self._unread += chunk
        text, _, self._unread = self._unread.partition(b"\0")
        self._events.append(json.loads(text))
        return self._events[-1]
