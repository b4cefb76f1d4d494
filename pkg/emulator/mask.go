package emulator

import (
	"reflect"
	"strings"
	"sync"
)

// mask is a parsed fields parameter, such as nextPageToken,items(name,users).
// A nil mask selects everything.
type mask map[string]mask

const maxNesting = 32

func parseMask(text string) (mask, *Error) {
	if text == "" {
		return nil, nil
	}
	m := mask{}
	if rest, ok := m.parseList(strings.ReplaceAll(text, " ", ""), 0); !ok || rest != "" {
		return nil, invalid("fields", text, "Invalid field selection.")
	}
	return m, nil
}

func (m mask) parseList(text string, depth int) (rest string, ok bool) {
	for more := true; more; text, more = strings.CutPrefix(text, ",") {
		if text, ok = m.parseField(text, depth); !ok {
			return "", false
		}
	}
	return text, true
}

func (m mask) parseField(text string, depth int) (rest string, ok bool) {
	end := strings.IndexAny(text+",", ",/.()")
	name, rest := text[:end], text[end:]
	if name == "" || depth > maxNesting {
		return "", false
	}
	if rest == "" || rest[0] == ',' || rest[0] == ')' {
		m[name] = nil
		return rest, true
	}
	inner, seen := m[name]
	if inner == nil {
		inner = mask{}
	}
	if !seen {
		m[name] = inner
	}
	if rest[0] != '(' {
		return inner.parseField(rest[1:], depth+1)
	}
	if rest, ok = inner.parseList(rest[1:], depth+1); !ok {
		return "", false
	}
	return strings.CutPrefix(rest, ")")
}

// trim returns a copy of value in which only the selected fields are set.
func (m mask) trim(value any) any { return m.apply(reflect.ValueOf(value)).Interface() }

func (m mask) apply(v reflect.Value) reflect.Value {
	if inner, all := m["*"]; m == nil || (all && inner == nil) || v.IsZero() {
		return v
	}
	switch v.Kind() {
	case reflect.Interface:
		return m.apply(v.Elem())
	case reflect.Pointer:
		if v.Elem().Kind() == reflect.Struct {
			return m.applyToStruct(v.Elem())
		}
	case reflect.Struct:
		return m.applyToStruct(v).Elem()
	case reflect.Slice:
		out := reflect.MakeSlice(v.Type(), v.Len(), v.Len())
		for i := range v.Len() {
			out.Index(i).Set(m.apply(v.Index(i)))
		}
		return out
	case reflect.Map:
		return m.applyToMap(v)
	}
	return v
}

// applyToStruct returns a pointer to the trimmed copy.
func (m mask) applyToStruct(v reflect.Value) reflect.Value {
	out, fields := reflect.New(v.Type()), jsonFields(v.Type())
	for name, inner := range m {
		if field, ok := fields[name]; ok {
			out.Elem().FieldByIndex(field.Index).Set(inner.apply(v.FieldByIndex(field.Index)))
		}
	}
	return out
}

func (m mask) applyToMap(v reflect.Value) reflect.Value {
	out := reflect.MakeMap(v.Type())
	for key, value := range v.Seq2() {
		inner, selected := m[key.String()]
		if !selected {
			inner, selected = m["*"]
		}
		if selected {
			out.SetMapIndex(key, inner.apply(value))
		}
	}
	return out
}

var fieldCache sync.Map

// jsonFields returns a struct's fields by their names in the API.
func jsonFields(t reflect.Type) map[string]reflect.StructField {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.(map[string]reflect.StructField)
	}
	fields := map[string]reflect.StructField{}
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			fields[name] = field
		}
	}
	fieldCache.Store(t, fields)
	return fields
}
