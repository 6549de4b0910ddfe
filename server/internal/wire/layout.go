package wire

import (
	"bytes"
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type fieldKind uint8

const (
	fixedField fieldKind = iota
	stringField
	bytesField
	listField     // of its one part
	optionalField // a byte, and its one part unless that is -1
	structField   // its parts, and then tagged fields
)

// field is how a part of a request lies on the wire.
type field struct {
	kind  fieldKind
	size  int
	parts []*field
}

// probe finds a request's layout. kmsg declares its fields in their order on the wire, but does not
// say which of them a version has. So each is changed in turn, to see what becomes of the encoding.
func probe(header Header) *field {
	request := kmsg.RequestForKey(header.Key)
	request.SetVersion(header.Version)
	layout := prober{request}.structure(reflect.ValueOf(request).Elem())
	return &field{kind: structField, parts: layout}
}

type prober struct{ request kmsg.Request }

// change sets a field, and returns whether the encoding differs and by how many bytes it has grown.
func (p prober) change(v, to reflect.Value) (differs bool, growth int) {
	before := p.request.AppendTo(nil)
	v.Set(to.Convert(v.Type()))
	after := p.request.AppendTo(nil)
	return !bytes.Equal(before, after), len(after) - len(before)
}

func (p prober) structure(v reflect.Value) (parts []*field) {
	for declared, value := range v.Fields() {
		isHeader := declared.Name == "Version" && v.Addr().Interface() == any(p.request)
		if !isHeader && declared.Name != "UnknownTags" {
			if part := p.field(value); part != nil {
				parts = append(parts, part)
			}
		}
	}
	return parts
}

// field returns nil for one that the version lacks, and for a tagged one, which grows by its tag too.
func (p prober) field(v reflect.Value) *field {
	oneMoreByte := func(kind fieldKind, to any) *field {
		if _, growth := p.change(v, reflect.ValueOf(to)); growth != 1 {
			return nil
		}
		return &field{kind: kind}
	}
	switch t := v.Type(); {
	case t.Kind() == reflect.String:
		return oneMoreByte(stringField, v.String()+"x")
	case t == reflect.TypeFor[*string]():
		return oneMoreByte(stringField, new("x"))
	case t == reflect.TypeFor[[]byte]():
		return oneMoreByte(bytesField, []byte("x"))
	case t.Kind() == reflect.Slice:
		_, first := p.change(v, reflect.MakeSlice(t, 1, 1))
		if _, second := p.change(v, reflect.MakeSlice(t, 2, 2)); first == 0 || first != second {
			return nil
		}
		return &field{kind: listField, parts: []*field{p.entry(v.Index(0))}}
	case t.Kind() == reflect.Pointer:
		if differs, _ := p.change(v, reflect.New(t.Elem())); !differs {
			return nil
		}
		return &field{kind: optionalField, parts: []*field{p.entry(v.Elem())}}
	case t.Kind() == reflect.Struct:
		if whole := p.entry(v); len(whole.parts) > 0 {
			return whole
		}
		return nil
	}
	defer v.Set(reflect.ValueOf(v.Interface())) // or its neighbours in a tagged structure would seem untagged
	if differs, growth := p.change(v, another(v)); differs && growth == 0 {
		return &field{kind: fixedField, size: int(v.Type().Size())}
	}
	return nil
}

func (p prober) entry(v reflect.Value) *field {
	if v.Kind() != reflect.Struct {
		return p.field(v)
	}
	if defaults, ok := v.Addr().Interface().(interface{ Default() }); ok {
		defaults.Default()
	}
	return &field{kind: structField, parts: p.structure(v)}
}

// another returns a value that differs from a bool, a number or an id.
func another(v reflect.Value) reflect.Value {
	switch {
	case v.Kind() == reflect.Bool:
		return reflect.ValueOf(!v.Bool())
	case v.Kind() == reflect.Array:
		return reflect.ValueOf([16]byte{1})
	case v.IsZero():
		return reflect.ValueOf(1)
	}
	return reflect.ValueOf(0)
}
