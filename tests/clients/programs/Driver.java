import com.mongodb.MongoClient;
import com.mongodb.MongoClientURI;
import com.mongodb.client.gridfs.GridFSBuckets;
import com.mongodb.client.model.Filters;
import com.mongodb.client.model.Sorts;
import com.mongodb.client.model.Updates;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.util.ArrayList;
import java.util.stream.IntStream;
import org.bson.Document;

/** The short program for the Java driver. Version 3.6 has no transactions. */
public class Driver {
    static void expect(Object actual, Object expected) {
        if (!expected.equals(actual)) {
            throw new AssertionError("expected " + expected + ", got " + actual);
        }
    }

    public static void main(String[] arguments) {
        try (var client = new MongoClient(new MongoClientURI(arguments[0]))) {
            var db = client.getDatabase("java");
            var people = db.getCollection("people");

            people.insertOne(Document.parse("{_id: 1, name: 'Ada', visits: 1}"));
            expect(people.updateOne(Filters.eq("name", "Ada"), Updates.inc("visits", 1)).getModifiedCount(), 1L);
            expect(people.find(Filters.eq(1)).first(), Document.parse("{_id: 1, name: 'Ada', visits: 2}"));
            expect(people.deleteOne(Filters.eq(1)).getDeletedCount(), 1L);
            System.out.println("crud");

            var rows = IntStream.range(0, 1000).mapToObj(n -> new Document("_id", n)).toList();
            db.getCollection("rows").insertMany(rows);
            expect(db.getCollection("rows").find().sort(Sorts.ascending("_id")).into(new ArrayList<>()), rows);
            System.out.println("bulk");

            var bucket = GridFSBuckets.create(db);
            var content = "photo".repeat(140_000);
            var download = new ByteArrayOutputStream();
            var id = bucket.uploadFromStream("photo", new ByteArrayInputStream(content.getBytes()));
            bucket.downloadToStream(id, download);
            expect(download.toString(), content);
            System.out.println("gridfs");

            try (var stream = people.watch().withDocumentClass(Document.class).iterator()) {
                var grace = Document.parse("{_id: 2, name: 'Grace'}");
                people.insertOne(grace);
                expect(stream.next().get("fullDocument"), grace);
            }
            System.out.println("change stream");
        }
    }
}
