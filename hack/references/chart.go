package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

func readYAML(path string, into any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return yaml.Unmarshal(text, into)
}

func valuesTable(context.Context) (string, error) {
	var document yaml.Node
	if err := readYAML("deploy/chart/values.yaml", &document); err != nil {
		return "", err
	}
	values := newTable("Value", "Default", "Meaning")
	err := addValues(values, "", document.Content[0])
	return values.String(), err
}

// addValues gives a row to each key with a comment above it. A key without one must be a group of others.
func addValues(values *table, prefix string, group *yaml.Node) error {
	for pair := range slices.Chunk(group.Content, 2) {
		name, comment, value := prefix+pair[0].Value, pair[0].HeadComment, pair[1]
		if comment == "" {
			if value.Kind != yaml.MappingNode || len(value.Content) == 0 {
				return fmt.Errorf("values.yaml has no comment above %s", name)
			}
			if err := addValues(values, name+".", value); err != nil {
				return err
			}
			continue
		}
		var decoded any
		if err := value.Decode(&decoded); err != nil {
			return err
		}
		text, err := json.Marshal(decoded)
		if err != nil {
			return err
		}
		values.row(code(name), code(string(text)), strings.ReplaceAll(strings.TrimPrefix(comment, "# "), "\n#", ""))
	}
	return nil
}

type alert struct {
	Name        string `yaml:"alert"`
	Expr, For   string
	Labels      struct{ Severity string }
	Annotations struct{ Summary, Description string }
}

func readAlerts() ([]alert, error) {
	var file struct{ Groups []struct{ Rules []alert } }
	err := readYAML("deploy/chart/alerts.yaml", &file)
	var alerts []alert
	for _, group := range file.Groups {
		alerts = append(alerts, group.Rules...)
	}
	return alerts, err
}

func alertsTable(context.Context) (string, error) {
	alerts, err := readAlerts()
	rows := newTable("Alert", "Severity", "After", "Meaning", "What to do")
	for _, a := range alerts {
		rows.row(code(a.Name), a.Labels.Severity, a.For, a.Annotations.Summary, a.Annotations.Description)
	}
	return rows.String(), err
}
