"""Prints each message's payload, or null where its signature is wrong."""

import json
import sys

from standardwebhooks.webhooks import Webhook, WebhookVerificationError

given = json.loads(sys.argv[1])


def verify(message):
    try:
        return Webhook(given["secret"]).verify(message["body"], message["headers"])
    except WebhookVerificationError:
        return None


print(json.dumps([verify(message) for message in given["messages"]]))
