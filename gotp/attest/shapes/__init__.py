"""The shapes that people keep conversations in. Every part of a record is read, or the record is refused.

`records` finds the request and the replies, `messages` reads each message, and `fields` accounts for the rest.
"""
