"""Uses AWS's own extended clients: peer.py ENDPOINT ACTION ADDRESS BUCKET.

send, send-legacy and publish take the body on standard input. receive prints
one message as JSON, and deletes it together with its object.
"""

import json
import sys

import boto3

endpoint, action, address, bucket = sys.argv[1:]
attributes = {"tenant": {"DataType": "String", "StringValue": "acme"}}

# Each import replaces boto3's session, so a process can have only one of them.
if action == "publish":
    import sns_extended_client  # noqa: F401
else:
    import sqs_extended_client  # noqa: F401

client = boto3.client("sns" if action == "publish" else "sqs", endpoint_url=endpoint)
client.s3_client = boto3.client("s3", endpoint_url=endpoint)
client.large_payload_support = bucket

if action == "receive":
    client.delete_payload_from_s3 = True
    messages = []
    while not messages:
        answer = client.receive_message(QueueUrl=address, MessageAttributeNames=["All"], WaitTimeSeconds=2)
        messages = answer.get("Messages", [])
    message = messages[0]
    client.delete_message(QueueUrl=address, ReceiptHandle=message["ReceiptHandle"])
    json.dump({"body": message["Body"], "tenant": message["MessageAttributes"]["tenant"]["StringValue"]}, sys.stdout)
elif action == "publish":
    client.publish(TopicArn=address, Message=sys.stdin.buffer.read().decode(), MessageAttributes=attributes)
else:
    client.use_legacy_attribute = action == "send-legacy"
    client.send_message(QueueUrl=address, MessageBody=sys.stdin.buffer.read().decode(), MessageAttributes=attributes)
