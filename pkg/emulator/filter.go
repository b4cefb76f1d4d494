package emulator

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// filter reports whether a resource's struct is wanted.
type filter func(reflect.Value) bool

// filterParser reads both dialects: "field eq|ne RE2", and comparisons joined by AND and OR.
type filterParser struct {
	rest     string
	resource reflect.Type
	depth    int
	// A filter may use only one dialect, and only comparisons know AND and OR.
	patterns, comparisons bool
}

// compileFilter returns nil for an empty filter.
func compileFilter(text string, resource reflect.Type) (filter, error) {
	p := &filterParser{rest: strings.TrimSpace(text), resource: resource}
	if p.rest == "" {
		return nil, nil
	}
	f, err := p.all()
	switch {
	case err != nil:
		return nil, err
	case p.rest != "":
		return nil, fmt.Errorf("unexpected %q", p.rest)
	case p.patterns && p.comparisons:
		return nil, errors.New("eq and ne cannot be mixed with comparisons, AND or OR")
	}
	return f, nil
}

func (p *filterParser) eat(token string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, token)
	p.rest = strings.TrimSpace(p.rest)
	return found
}

// all reads terms joined by AND, which may be left out. OR binds tighter, as in AIP-160.
func (p *filterParser) all() (filter, error) {
	var groups [][]filter
	for joined := false; ; {
		term, err := p.term()
		if err != nil {
			return nil, err
		}
		if !joined {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], term)
		if p.rest == "" || p.rest[0] == ')' {
			return conjunction(groups), nil
		}
		if joined = p.eat("OR"); joined || p.eat("AND") {
			p.comparisons = true
		}
	}
}

func conjunction(groups [][]filter) filter {
	if len(groups) == 1 && len(groups[0]) == 1 {
		return groups[0][0]
	}
	return func(v reflect.Value) bool {
		for _, alternatives := range groups {
			if !slices.ContainsFunc(alternatives, func(f filter) bool { return f(v) }) {
				return false
			}
		}
		return true
	}
}

var termPattern = regexp.MustCompile(`^([\w.-]+)(?:\s+(eq|ne)\s|\s*(!=|<=|>=|=|<|>|:))`)

func (p *filterParser) term() (filter, error) {
	if p.eat("(") {
		if p.depth++; p.depth > maxNesting {
			return nil, errors.New("too many brackets")
		}
		f, err := p.all()
		if p.depth--; err == nil && !p.eat(")") {
			return nil, errors.New("a bracket is not closed")
		}
		return f, err
	}
	m := termPattern.FindStringSubmatch(p.rest)
	if m == nil {
		return nil, fmt.Errorf("expected a field and an operator at %q", p.rest)
	}
	p.eat(m[0])
	operator, isPattern := m[2]+m[3], m[2] != ""
	p.patterns, p.comparisons = p.patterns || isPattern, p.comparisons || !isPattern
	literal, err := p.literal(isPattern)
	if err != nil {
		return nil, err
	}
	// A negation holds for a missing field, so it is the opposite of a match.
	negated := operator == "ne" || operator == "!="
	matches, err := matcher(operator, literal)
	if err != nil {
		return nil, err
	}
	f, err := fieldFilter(p.resource, strings.Split(m[1], "."), matches)
	if err != nil || !negated {
		return f, err
	}
	return func(v reflect.Value) bool { return !f(v) }, nil
}

// literal reads a value. Without quotes, a pattern runs to the closing bracket, and anything else to a blank.
func (p *filterParser) literal(isPattern bool) (string, error) {
	text := p.rest
	if text != "" && (text[0] == '"' || text[0] == '\'') {
		value, _, closed := strings.Cut(text[1:], text[:1])
		if !closed {
			return "", errors.New("a quote is not closed")
		}
		p.eat(text[:len(value)+2])
		return value, nil
	}
	open := 0
	end := strings.IndexFunc(text+")", func(c rune) bool {
		switch c {
		case '(':
			open++
		case ')':
			open--
		}
		return open < 0 || (c == ' ' && !isPattern)
	})
	if end <= 0 {
		return "", errors.New("a value is missing, or its brackets do not match")
	}
	p.eat(text[:end])
	return strings.TrimSpace(text[:end]), nil
}

func matcher(operator, literal string) (func(string) bool, error) {
	switch {
	case operator == "eq" || operator == "ne":
		return compilePattern(literal)
	case operator == ":" && literal == "*":
		return func(string) bool { return true }, nil
	case operator == ":" || operator == "=" || operator == "!=":
		return func(value string) bool { return value == literal }, nil
	}
	bound, notNumber := strconv.ParseFloat(literal, 64)
	return func(value string) bool {
		order := strings.Compare(value, literal)
		if n, err := strconv.ParseFloat(value, 64); err == nil && notNumber == nil {
			order = cmp.Compare(n, bound)
		}
		return strings.ContainsRune(operator, rune("<=>"[order+1]))
	}, nil
}

// endingsPattern recognises "literal", "(a|b)" and ".*(a|b)", with any text before the ".*".
var endingsPattern = regexp.MustCompile(`^((?:[\w/.*-]*\.\*)?)(?:\(([\w/|-]+)\)|([\w/-]+))$`)

// compilePattern matches whole values. A batch of names is looked up in a set,
// since running it as a regular expression would take most of a benchmark's time.
func compilePattern(pattern string) (func(string) bool, error) {
	m := endingsPattern.FindStringSubmatch(pattern)
	if m == nil {
		return wholeMatch(pattern)
	}
	head, err := wholeMatch(m[1])
	if err != nil {
		return nil, err
	}
	endings, lengths := map[string]bool{}, []int{}
	for ending := range strings.SplitSeq(m[2]+m[3], "|") {
		if endings[ending] = true; !slices.Contains(lengths, len(ending)) {
			lengths = append(lengths, len(ending))
		}
	}
	return func(value string) bool {
		return slices.ContainsFunc(lengths, func(n int) bool {
			cut := len(value) - n
			return cut >= 0 && endings[value[cut:]] && head(value[:cut])
		})
	}, nil
}

func wholeMatch(pattern string) (func(string) bool, error) {
	if pattern == "" {
		return func(value string) bool { return value == "" }, nil
	}
	re, err := regexp.Compile(`^(?:` + pattern + `)$`)
	if err != nil {
		return nil, err
	}
	return re.MatchString, nil
}

// fieldFilter holds if any value at the path matches.
func fieldFilter(t reflect.Type, path []string, matches func(string) bool) (filter, error) {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		inner, err := fieldFilter(t.Elem(), path, matches)
		return func(v reflect.Value) bool { return !v.IsNil() && inner(v.Elem()) }, err
	case kind == reflect.Slice:
		inner, err := fieldFilter(t.Elem(), path, matches)
		return func(v reflect.Value) bool {
			for _, element := range v.Seq2() {
				if inner(element) {
					return true
				}
			}
			return false
		}, err
	case kind == reflect.Map && len(path) == 1:
		key := reflect.ValueOf(path[0])
		return func(v reflect.Value) bool {
			value := v.MapIndex(key)
			return value.IsValid() && matches(value.String())
		}, nil
	case kind == reflect.Struct && len(path) > 0:
		if field, ok := jsonFields(t)[path[0]]; ok {
			inner, err := fieldFilter(field.Type, path[1:], matches)
			return func(v reflect.Value) bool { return inner(v.FieldByIndex(field.Index)) }, err
		}
	case kind == reflect.String && len(path) == 0:
		return func(v reflect.Value) bool { return v.Len() > 0 && matches(v.String()) }, nil
	case len(path) == 0:
		return func(v reflect.Value) bool { return matches(fmt.Sprint(v)) }, nil
	}
	return nil, fmt.Errorf("unknown field %q", strings.Join(path, "."))
}
