import unittest
from datetime import timedelta

from sandpost import CallError, Message, Reject, Retry, config, http, log, request
from sandpost._message import to_messages
from sandpost.state import Bucket, escape
from sandpost.testing import FakeHost, event


class Messages(unittest.TestCase):
    def test_a_payload_is_bytes_text_or_json(self):
        payloads = [Message("a", value).payload for value in (bytearray(b"\xff"), "é", {"é": [1, None]})]
        self.assertEqual(payloads, [b"\xff", "é".encode(), '{"é":[1,null]}'.encode()])

    def test_a_delay_is_rounded_up_and_never_negative(self):
        delays = [Message("a", delay=delay).delay_ms for delay in (0.0001, 1.1, timedelta(hours=1), -5)]
        self.assertEqual(delays, [1, 1100, 3_600_000, 0])

    def test_a_payload_that_cannot_be_read_is_rejected(self):
        self.assertRaisesRegex(Reject, "not JSON", event("a", "{").json)
        self.assertRaisesRegex(Reject, "not text", event("a", b"\xff").text)

    def test_setting_a_header_replaces_its_repeats(self):
        given = event("a", headers=[("k", "1"), ("other", "2"), ("k", "3")])
        self.assertEqual(given.header("k"), "1")
        given.set_header("k", "4")
        self.assertEqual(given.headers, [("other", "2"), ("k", "4")])

    def test_a_handler_may_yield_messages_but_not_return_a_bare_payload(self):
        self.assertEqual(to_messages(Message(name) for name in "ab"), [Message("a"), Message("b")])
        self.assertRaisesRegex(TypeError, "not a dict", to_messages, {})


class Capabilities(unittest.TestCase):
    def test_a_call_without_a_host_says_how_to_get_one(self):
        self.assertRaisesRegex(RuntimeError, "FakeHost", config)

    def test_the_fake_gives_config_and_keeps_the_log(self):
        with FakeHost(config={"k": 1}) as host:
            log.warn(config())
        self.assertEqual(host.logs, [("warn", "{'k': 1}")])

    def test_the_fake_buckets_follow_the_rules_of_real_ones(self):
        bucket = Bucket("b")
        with FakeHost():
            revision = bucket.set("a.x", {"n": 1})
            self.assertIsNone(bucket.compare_and_set("a.x", "", None))
            self.assertEqual(bucket.compare_and_set("a.x", "text", revision), revision + 1)
            self.assertEqual([bucket.increment("a.n", 5), bucket.increment("a.n")], [5, 6])
            self.assertRaises(CallError, bucket.increment, "a.x")
            self.assertRaisesRegex(CallError, "not a valid key", bucket.get, "a b")
            bucket.delete("a.x")
            self.assertEqual(bucket.list_keys("a."), ["a.n"])

    def test_any_text_can_be_escaped_into_a_key(self):
        self.assertEqual([escape("a.é=/"), escape("")], ["a=2E=C3=A9=3D/", "="])

    def test_a_json_body_is_labelled_and_a_bad_status_is_a_retry(self):
        with FakeHost(on_http=lambda asked: http.Response(503, asked.header("content-type").encode())):
            response = http.post("https://pay.example", {})
        self.assertEqual(response.text(), "application/json")
        self.assertRaisesRegex(Retry, "503", response.success)

    def test_a_service_error_is_a_retry(self):
        with FakeHost(on_request=lambda _: request.Response(headers=[("Nats-Service-Error", "down")])):
            self.assertRaisesRegex(Retry, "down", request.send("a").success)
