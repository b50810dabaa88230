// Command chartschema copies the config file's JSON schema into the chart's values.schema.json, as the
// schema of the value "config". Helm cannot follow a reference to another file.
//
//	chartschema CONFIG_SCHEMA VALUES_SCHEMA
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
)

// object is a JSON object whose values are left as they are.
type object map[string]json.RawMessage

func readObject(path string) (object, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var result object
	if err := json.Unmarshal(data, &result); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return result, nil
}

func embed(configPath, valuesPath string) error {
	config, err := readObject(configPath)
	if err != nil {
		return err
	}
	delete(config, "$schema")
	delete(config, "required") // The chart fills in apiVersion and kind.

	values, err := readObject(valuesPath)
	if err != nil {
		return err
	}
	var definitions object
	if err := json.Unmarshal(values["definitions"], &definitions); err != nil {
		return fmt.Errorf("the definitions in %s: %w", valuesPath, err)
	}
	if definitions["config"], err = json.Marshal(config); err != nil {
		return err
	}
	if values["definitions"], err = json.Marshal(definitions); err != nil {
		return err
	}
	data, err := json.MarshalIndent(values, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(valuesPath, append(data, '\n'), 0o644)
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: chartschema CONFIG_SCHEMA VALUES_SCHEMA")
	}
	if err := embed(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}
