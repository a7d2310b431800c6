// The short program for the official Go driver.
package main

import (
	"bytes"
	"context"
	"fmt"
	"os"

	"go.mongodb.org/mongo-driver/bson"
	"go.mongodb.org/mongo-driver/mongo"
	"go.mongodb.org/mongo-driver/mongo/gridfs"
	"go.mongodb.org/mongo-driver/mongo/options"
)

func main() {
	ctx := context.Background()
	client := must(mongo.Connect(ctx, options.Client().ApplyURI(os.Args[1])))
	defer client.Disconnect(ctx)
	db := client.Database("go")
	people := db.Collection("people")

	must(people.InsertOne(ctx, bson.M{"_id": 1, "name": "Ada", "visits": 1}))
	expect(must(people.UpdateOne(ctx, bson.M{"name": "Ada"}, bson.M{"$inc": bson.M{"visits": 1}})).ModifiedCount, 1)
	expect(must(people.FindOne(ctx, bson.M{"_id": 1}).DecodeBytes()).Lookup("visits").Int32(), 2)
	expect(must(people.DeleteOne(ctx, bson.M{"_id": 1})).DeletedCount, 1)
	fmt.Println("crud")

	var rows []any
	for n := 0; n < 1000; n++ {
		rows = append(rows, bson.M{"n": n})
	}
	must(db.Collection("rows").InsertMany(ctx, rows))
	var found []struct{ N int }
	check(must(db.Collection("rows").Find(ctx, bson.M{})).All(ctx, &found))
	expect(found[999].N, 999)
	fmt.Println("bulk")

	bucket := must(gridfs.NewBucket(db))
	content := bytes.Repeat([]byte("photo"), 140000)
	var download bytes.Buffer
	must(bucket.DownloadToStream(must(bucket.UploadFromStream("photo", bytes.NewReader(content))), &download))
	expect(bytes.Equal(download.Bytes(), content), true)
	fmt.Println("gridfs")

	accounts := db.Collection("accounts")
	must(accounts.InsertMany(ctx, []any{bson.M{"_id": "a", "balance": 100}, bson.M{"_id": "b", "balance": 100}}))
	session := must(client.StartSession())
	defer session.EndSession(ctx)
	must(session.WithTransaction(ctx, func(inside mongo.SessionContext) (any, error) {
		must(accounts.UpdateByID(inside, "a", bson.M{"$inc": bson.M{"balance": -30}}))
		must(accounts.UpdateByID(inside, "b", bson.M{"$inc": bson.M{"balance": 30}}))
		expect(must(accounts.CountDocuments(ctx, bson.M{"balance": 100})), 2)
		return nil, nil
	}))
	expect(fmt.Sprint(must(accounts.Distinct(ctx, "balance", bson.M{}))), "[70 130]")
	fmt.Println("transaction")

	stream := must(people.Watch(ctx, mongo.Pipeline{}))
	defer stream.Close(ctx)
	must(people.InsertOne(ctx, bson.M{"_id": 2, "name": "Grace"}))
	expect(stream.Next(ctx), true)
	expect(stream.Current.Lookup("fullDocument", "name").StringValue(), "Grace")
	fmt.Println("change stream")
}
