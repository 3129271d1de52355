package esdb_test

import (
	"fmt"

	"github.com/detecting-tension/detecting-tension/eventlog/esdb"
)

func ExampleParse() {
	config, err := esdb.Parse("kurrentdb://admin:p@ss/word@db1:2113,db2:2113?defaultDeadline=5s")
	fmt.Println(config, err) // config.Dial is an eventlog.Dialer.

	_, err = esdb.Parse("esdb://admin:changeit@db1?tls=no")
	fmt.Println(err)
	// Output:
	// kurrentdb://admin@db1:2113,db2:2113?defaultDeadline=5s <nil>
	// tls in the connection string must be true or false
}
