package settings_test

import (
	"fmt"

	"github.com/detecting-tension/detecting-tension/settings"
)

func Example() {
	use := settings.Use{Takes: settings.All, Needs: settings.Node}
	environ := []string{"TENSION_NODE=node_1", "TENSION_RULE=pull"}

	s, _ := settings.Load(use, map[string][]string{"rule": {"eager"}}, environ)
	fmt.Println(s.Flow().Rule, s.Flow().OutputStream)

	_, err := settings.Load(use, map[string][]string{"junction": {"fast"}}, nil)
	fmt.Println(err)
	// Output:
	// eager detecting_tension_output-node_1
	// wrong settings:
	//   node: is missing: give --node, TENSION_NODE, or "node:" in the settings file
	//   junction (--junction): "fast" is none of [projection direct]
}
