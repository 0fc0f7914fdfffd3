import com.bakdata.kafka.LargeMessageSerializer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.serialization.StringSerializer;

/** Sends each file in each form. Arguments: S3's endpoint, the base path, a broker, a topic, and the files. */
public class Producer {
    public static void main(String[] args) throws Exception {
        for (String form : new String[] {"flag", "none", "gzip", "snappy", "lz4", "zstd"}) {
            var config = new HashMap<String, Object>();
            config.put("bootstrap.servers", args[2]);
            config.put("enable.metrics.push", false);
            config.put("key.serializer", StringSerializer.class);
            config.put("value.serializer", LargeMessageSerializer.class);
            config.put("large.message.value.serde", Serdes.ByteArraySerde.class);
            config.put("large.message.base.path", args[1]);
            config.put("large.message.s3.endpoint", args[0]);
            config.put("large.message.s3.path.style.access", true);
            config.put("large.message.s3.region", System.getenv("AWS_REGION"));
            config.put("large.message.s3.access.key", System.getenv("AWS_ACCESS_KEY_ID"));
            config.put("large.message.s3.secret.key", System.getenv("AWS_SECRET_ACCESS_KEY"));
            if (!form.equals("flag")) {
                config.put("large.message.use.headers", true);
                config.put("large.message.compression.type", form);
            }
            try (var producer = new KafkaProducer<String, byte[]>(config)) {
                for (int i = 4; i < args.length; i++) {
                    var record = new ProducerRecord<String, byte[]>(args[3], Files.readAllBytes(Path.of(args[i])));
                    record.headers().add("form", form.getBytes());
                    record.headers().add("file", args[i].getBytes());
                    producer.send(record).get();
                }
            }
        }
    }
}
