// Sends standard input, or prints one message, in the Extended Client's format.
import { text } from "node:stream/consumers";
import aws from "aws-sdk";
import peer from "sns-sqs-big-payload";

const [endpoint, action, queueUrl, s3Bucket] = process.argv.slice(1);
const config = {
  endpoint,
  region: "us-east-1",
  s3ForcePathStyle: true,
  credentials: new aws.Credentials(process.env.AWS_ACCESS_KEY_ID, process.env.AWS_SECRET_ACCESS_KEY),
};
const options = { sqs: new aws.SQS(config), s3: new aws.S3(config), queueUrl, extendedLibraryCompatibility: true };

if (action === "send") {
  const producer = peer.SqsProducer.create({ ...options, s3Bucket, largePayloadThoughS3: true });
  await producer.sendJSON(JSON.parse(await text(process.stdin)));
} else {
  const consumer = peer.SqsConsumer.create({
    ...options,
    getPayloadFromS3: true,
    handleMessage({ payload }) {
      consumer.stop();
      process.stdout.write(payload);
    },
  });
  for (const event of ["error", "connection-error", "processing-error", "s3-payload-error"]) {
    consumer.on(event, (problem) => {
      console.error(problem);
      process.exit(1);
    });
  }
  consumer.start();
}
