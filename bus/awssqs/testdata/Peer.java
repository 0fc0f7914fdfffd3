import static java.nio.charset.StandardCharsets.UTF_8;

import com.amazon.sqs.javamessaging.AmazonSQSExtendedClient;
import com.amazon.sqs.javamessaging.ExtendedClientConfiguration;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.net.URI;
import java.util.List;
import java.util.Map;
import software.amazon.awssdk.core.checksums.RequestChecksumCalculation;
import software.amazon.awssdk.http.urlconnection.UrlConnectionHttpClient;
import software.amazon.awssdk.services.s3.S3Client;
import software.amazon.awssdk.services.sqs.SqsClient;
import software.amazon.awssdk.services.sqs.model.Message;
import software.amazon.awssdk.services.sqs.model.MessageAttributeValue;
import software.amazon.awssdk.services.sqs.model.ReceiveMessageRequest;

/**
 * Uses AWS's own extended client: Peer ENDPOINT QUEUE_IN QUEUE_OUT BUCKET COUNT.
 *
 * <p>It receives COUNT messages, prints each as JSON, deletes it together with its object, and
 * sends its body on. One run does both directions, because a JVM is slow to start.
 */
class Peer {
  public static void main(String[] args) throws Exception {
    var endpoint = URI.create(args[0]);
    String in = args[1], out = args[2], bucket = args[3];
    var http = UrlConnectionHttpClient.create();
    var s3 = S3Client.builder().httpClient(http).endpointOverride(endpoint).forcePathStyle(true)
        .requestChecksumCalculation(RequestChecksumCalculation.WHEN_REQUIRED).build();
    var client = new AmazonSQSExtendedClient(
        SqsClient.builder().httpClient(http).endpointOverride(endpoint).build(),
        new ExtendedClientConfiguration().withPayloadSupportEnabled(s3, bucket));

    var request = ReceiveMessageRequest.builder()
        .queueUrl(in).messageAttributeNames("All").waitTimeSeconds(2).build();
    for (int left = Integer.parseInt(args[4]); left > 0; ) {
      List<Message> messages = client.receiveMessage(request).messages();
      for (Message message : messages) {
        MessageAttributeValue tenant = message.messageAttributes().get("tenant");
        System.out.write(new ObjectMapper()
            .writeValueAsString(Map.of("body", message.body(), "tenant", tenant.stringValue())).getBytes(UTF_8));
        client.deleteMessage(r -> r.queueUrl(in).receiptHandle(message.receiptHandle()));
        client.sendMessage(r -> r.queueUrl(out).messageBody(message.body()).messageAttributes(Map.of("tenant", tenant)));
        left--;
      }
    }
    System.out.flush();
  }
}
