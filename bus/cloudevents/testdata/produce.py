"""Prints one event as the CloudEvents SDK writes it in each binding and mode."""

import base64
import json
from datetime import datetime, timezone

from cloudevents.core.bindings import amqp, http, kafka, rabbitmq
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent

DATA = {
    "json": ("application/json", {"id": "A-7", "total": 12}),
    "text": ("text/plain", 'say "größe"'),
    "bytes": ("application/octet-stream", b"\x00\xff"),
}


def text(value):
    return value.decode() if isinstance(value, bytes) else str(value)


messages = []
for kind, (content_type, data) in DATA.items():
    attributes = {
        "id": "1 of 100%",
        "source": "https://shop.example/a%20b",
        "type": "com.example.order.placed",
        "subject": "größe",
        "time": datetime(2020, 3, 4, 5, 6, 7, tzinfo=timezone.utc),
        "datacontenttype": content_type,
        "priority": 5,
    }
    for binding in (amqp, http, kafka, rabbitmq):
        for write in (binding.to_binary, binding.to_structured):
            m = write(CloudEvent(dict(attributes), data), JSONFormat())
            if binding is amqp:
                label, headers, body = m.properties.get("content-type"), m.application_properties, m.application_data
            elif binding is kafka:
                label, headers, body = None, m.headers, m.value
            else:
                label, headers, body = getattr(m, "content_type", None), m.headers, m.body
            messages.append({
                "Name": f"{binding.__name__.split('.')[-1]} {write.__name__} {kind}",
                "Kind": kind,
                "ContentType": label,
                "Headers": {name: text(value) for name, value in headers.items()},
                "Body": base64.b64encode(body).decode(),
            })
print(json.dumps(messages))
