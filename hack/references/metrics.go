package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

type metric struct {
	name, kind, help string
	labels           []string
}

func metricsTable(context.Context) (string, error) {
	metrics, err := findMetrics()
	rows := newTable("Metric", "Labels", "Meaning")
	for _, m := range metrics {
		if m.kind == "histogram" {
			m.help += " A histogram."
		}
		rows.row(code(m.name), code(m.labels...), m.help)
	}
	return rows.String(), err
}

// findMetrics reads the source, because a running program shows only the series that it has counted so far.
func findMetrics() ([]metric, error) {
	metrics := []metric{{
		name:   "csi_plugin_operations_seconds",
		kind:   "histogram",
		help:   "Duration of CSI calls. It is the standard metric of csi-lib-utils.",
		labels: []string{"driver_name", "method_name", "grpc_status_code"},
	}}
	visit := func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			call, ok := node.(*ast.CallExpr)
			if !ok || len(call.Args) == 0 {
				continue
			}
			if m, declares := metricOf(call); declares {
				if m.name == "" || m.help == "" || slices.Contains(m.labels, "") {
					return fmt.Errorf("%s: write the name, help and labels of metric %q as literals", path, m.name)
				}
				metrics = append(metrics, m)
			}
		}
		return nil
	}
	err := errors.Join(filepath.WalkDir("pkg", visit), filepath.WalkDir("internal", visit))
	slices.SortFunc(metrics, func(a, b metric) int { return cmp.Compare(a.name, b.name) })
	return metrics, err
}

// metricOf reads prometheus.NewDesc(name, help, labels, ...) and NewX(prometheus.XOpts{...}, labels).
func metricOf(call *ast.CallExpr) (m metric, declares bool) {
	if prometheusName(call.Fun) == "NewDesc" {
		m = metric{name: text(call.Args[0]), kind: "gauge", help: text(call.Args[1]), labels: texts(call.Args[2])}
		if strings.HasSuffix(m.name, "_total") {
			m.kind = "counter"
		}
		return m, true
	}
	options, ok := call.Args[0].(*ast.CompositeLit)
	if !ok {
		return m, false
	}
	m.kind, declares = strings.CutSuffix(strings.ToLower(prometheusName(options.Type)), "opts")
	if !declares {
		return m, false
	}
	for _, element := range options.Elts {
		switch field := element.(*ast.KeyValueExpr); field.Key.(*ast.Ident).Name {
		case "Name":
			m.name = text(field.Value)
		case "Help":
			m.help = text(field.Value)
		}
	}
	if function, ok := call.Fun.(*ast.SelectorExpr); ok && strings.HasSuffix(function.Sel.Name, "Vec") {
		m.labels = texts(call.Args[1])
	}
	return m, true
}

// prometheusName returns X if expr is prometheus.X.
func prometheusName(expr ast.Expr) string {
	if selector, ok := expr.(*ast.SelectorExpr); ok {
		if pkg, ok := selector.X.(*ast.Ident); ok && pkg.Name == "prometheus" {
			return selector.Sel.Name
		}
	}
	return ""
}

// text is empty unless expr is a string literal.
func text(expr ast.Expr) string {
	literal, ok := expr.(*ast.BasicLit)
	if !ok {
		return ""
	}
	value, _ := strconv.Unquote(literal.Value)
	return value
}

func texts(expr ast.Expr) []string {
	if name, ok := expr.(*ast.Ident); ok && name.Name == "nil" {
		return nil
	}
	list, ok := expr.(*ast.CompositeLit)
	if !ok {
		return []string{""}
	}
	var values []string
	for _, element := range list.Elts {
		values = append(values, text(element))
	}
	return values
}
