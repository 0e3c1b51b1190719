"""Run in this folder with: PYTHONPATH=../.sandpost/python python3 -m unittest"""

import unittest

from handler import handle
from sandpost.testing import event


class Handler(unittest.TestCase):
    def test_greets_by_name(self) -> None:
        message = handle(event("{{name}}.in", {"name": "Ada"}))
        self.assertEqual(message.json(), {"greeting": "Hello, Ada!"})
