//! The short program for the Rust driver.

use std::error::Error;
use std::io::{Read, Write};

use mongodb::bson::{Bson, Document, doc};
use mongodb::sync::Client;

fn main() -> Result<(), Box<dyn Error>> {
    let client = Client::with_uri_str(std::env::args().nth(1).ok_or("give the server's URI")?)?;
    let db = client.database("rust");
    let people = db.collection::<Document>("people");

    people.insert_one(doc! {"_id": 1, "name": "Ada", "visits": 1}).run()?;
    let updated = people.update_one(doc! {"name": "Ada"}, doc! {"$inc": {"visits": 1}}).run()?;
    assert_eq!(updated.modified_count, 1);
    assert_eq!(people.find_one(doc! {"_id": 1}).run()?, Some(doc! {"_id": 1, "name": "Ada", "visits": 2}));
    assert_eq!(people.delete_one(doc! {"_id": 1}).run()?.deleted_count, 1);
    println!("crud");

    let rows: Vec<_> = (0..1000).map(|n| doc! {"_id": n}).collect();
    db.collection::<Document>("rows").insert_many(&rows).run()?;
    let found = db.collection::<Document>("rows").find(doc! {}).sort(doc! {"_id": 1}).run()?;
    assert_eq!(found.collect::<Result<Vec<_>, _>>()?, rows);
    println!("bulk");

    let bucket = db.gridfs_bucket(None);
    let content = b"photo".repeat(140_000);
    let mut upload = bucket.open_upload_stream("photo").run()?;
    upload.write_all(&content)?;
    upload.close()?;
    let mut download = Vec::new();
    bucket.open_download_stream_by_name("photo").run()?.read_to_end(&mut download)?;
    assert!(download == content);
    println!("gridfs");

    let accounts = db.collection::<Document>("accounts");
    accounts.insert_many(["a", "b"].map(|id| doc! {"_id": id, "balance": 100})).run()?;
    let mut session = client.start_session().run()?;
    session.start_transaction().run()?;
    for (id, amount) in [("a", -30), ("b", 30)] {
        let update = doc! {"$inc": {"balance": amount}};
        accounts.update_one(doc! {"_id": id}, update).session(&mut session).run()?;
    }
    assert_eq!(accounts.count_documents(doc! {"balance": 100}).run()?, 2);
    session.commit_transaction().run()?;
    assert_eq!(accounts.distinct("balance", doc! {}).run()?, [Bson::Int32(70), Bson::Int32(130)]);
    println!("transaction");

    let mut stream = people.watch().run()?;
    let grace = doc! {"_id": 2, "name": "Grace"};
    people.insert_one(&grace).run()?;
    assert_eq!(stream.next().ok_or("the stream ended")??.full_document, Some(grace));
    println!("change stream");
    Ok(())
}
