"""Headless Chromium, driven through its DevTools protocol on a pair of pipes."""

import base64
import itertools
import json
import subprocess

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",  # the sandbox does not start for root, or in most containers
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
    # The page's requests are still recorded, but neither they nor the browser's own get out.
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


class Chromium:
    def __init__(self, profile):
        # The protocol is on descriptors 3 and 4.
        command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >&2', "sh"]
        self._process = subprocess.Popen(
            [*command, *FLAGS, f"--user-data-dir={profile}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._ids, self._unread, self._events, self._session = itertools.count(), b"", [], {}
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")

    def close(self):
        self._process.communicate(timeout=60)  # it ends when its pipe does

    def _receive(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read1()
            assert more, "Chromium has ended"
            self._unread += more
        text, self._unread = self._unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self._events.append(message)
        return message

    def call(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._receive()).get("id") != request["id"]:
            pass
        assert "error" not in message, message
        return message["result"]

    def _events_named(self, method):
        return [event["params"] for event in self._events if event["method"] == method]

    def open(self, url, width=1280, height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self._events.clear()
        assert "errorText" not in self.call("Page.navigate", url=url)
        while not self._events_named("Page.loadEventFired"):
            self._receive()

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression="e.textContent"):
        """The value of an expression for each element `e` that a selector finds."""
        elements = f"document.querySelectorAll({json.dumps(selector)})"
        return self.evaluate(f"Array.from({elements}, e => {expression})")

    def type(self, selector, text):
        self.each(selector, "(e.focus(), e.select())")
        self.call("Input.insertText", text=text)

    def point_at(self, selector):
        ((x, y, width, height),) = self.each(
            selector, "(b => [b.x, b.y, b.width, b.height])(e.getBoundingClientRect())"
        )
        self.call("Input.dispatchMouseEvent", type="mouseMoved", x=x + width / 2, y=y + height / 2)

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def requests(self):
        return [sent["request"]["url"] for sent in self._events_named("Network.requestWillBeSent")]

    def complaints(self):
        """Uncaught errors, and what the browser logs, such as a request that it has blocked."""
        return self._events_named("Runtime.exceptionThrown") + self._events_named("Log.entryAdded")
