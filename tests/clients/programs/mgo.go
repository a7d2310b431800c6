// The short program for mgo, a Go driver from before OP_MSG.
package main

import (
	"fmt"
	"os"

	"gopkg.in/mgo.v2"
	"gopkg.in/mgo.v2/bson"
)

const rowCount = 100000

type row struct {
	ID     int `bson:"_id"`
	Name   string
	Visits int
}

func main() {
	session := must(mgo.Dial(os.Args[1]))
	defer session.Close()
	people, rows := session.DB("mgo").C("people"), session.DB("mgo").C("rows")

	var found row
	check(people.EnsureIndex(mgo.Index{Key: []string{"name"}, Unique: true}))
	check(people.Insert(row{1, "Ada", 1}))
	expect(mgo.IsDup(people.Insert(row{2, "Ada", 1})), true)
	check(people.Update(bson.M{"name": "Ada"}, bson.M{"$inc": bson.M{"visits": 1}}))
	check(people.FindId(1).One(&found))
	expect(found, row{1, "Ada", 2})
	check(people.RemoveId(1))
	fmt.Println("crud")

	bulk := rows.Bulk()
	for n := 0; n < rowCount; n++ {
		bulk.Insert(row{ID: n, Name: fmt.Sprint("row ", n)})
	}
	must(bulk.Run())
	expect(must(rows.Count()), rowCount)
	fmt.Println("bulk")

	for next := 0; next < rowCount; next += 5000 {
		var page []row
		check(rows.Find(bson.M{"_id": bson.M{"$gte": next}}).Sort("_id").Limit(5000).All(&page))
		expect(len(page), 5000)
		expect(page[4999].ID, next+4999)
	}
	fmt.Println("paging")

	// A pipeline goes on with OP_GET_MORE, and closing early sends OP_KILL_CURSORS.
	var first []row
	check(rows.Pipe([]bson.M{{"$limit": 1000}}).Batch(100).All(&first))
	expect(len(first), 1000)
	iterator := rows.Find(nil).Batch(10).Iter()
	expect(iterator.Next(&found), true)
	check(iterator.Close())
	check(session.Ping())
	fmt.Println("cursors")
}
