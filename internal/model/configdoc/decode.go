package configdoc

import (
	"encoding"
	"net/netip"
	"reflect"
	"strconv"
	"strings"

	"github.com/skeg-project/skeg/pkg/config"
)

// decoder fills a value that already holds its defaults. It reads each scalar from its text, so 1.30 never becomes the
// number 1.3. Its messages quote no free text, because such text may be secret.
type decoder struct {
	*report
}

func (d decoder) decode(n *node, out reflect.Value, p path) {
	if n.isNull() {
		return
	}
	_, isText := out.Addr().Interface().(encoding.TextUnmarshaler)
	switch {
	case out.Type() == typeJSON:
		out.SetBytes(d.decodeJSON(n, p))
	case out.Type() == typeArgs:
		out.Set(reflect.ValueOf(d.decodeArgs(n, p)))
	case out.Kind() == reflect.Struct && !isText:
		d.decodeStruct(n, out, p)
	case out.Kind() == reflect.Map:
		out.Set(reflect.ValueOf(d.decodeStrings(n, p)))
	case out.Kind() == reflect.Slice:
		d.decodeList(n, out, p)
	case out.Kind() == reflect.Pointer: // to a config.List, which is nil when it is empty
		list := reflect.New(out.Type().Elem())
		d.decodeList(n, list.Elem(), p)
		if list.Elem().Len() > 0 {
			out.Set(list)
		}
	case d.expect(n.isScalar(), n, p, "a single value"):
		d.decodeScalar(n, out, p)
	}
}

func (d decoder) expect(ok bool, n *node, p path, want string) bool {
	if !ok {
		d.addf(n.at, p, "must be %s, not %s", want, n.shape())
	}
	return ok
}

func (d decoder) decodeStruct(n *node, out reflect.Value, p path) {
	if out.Type() == typeAddon {
		out.Set(reflect.ValueOf(config.Addon{Enabled: true}))
	}
	d.expect(n.isMapping(), n, p, "a mapping")
	for _, f := range n.fields {
		switch target, ok := lookupField(out.Type(), f.key, p, d.report); {
		case target.Type == typeValues:
			out.FieldByIndex(target.Index).SetBytes(d.decodeValues(f.value, p.to(f.key.text)))
		case ok:
			d.decode(f.value, out.FieldByIndex(target.Index), p.to(f.key.text))
		}
	}
}

func (d decoder) decodeList(n *node, out reflect.Value, p path) {
	if !d.expect(n.isList(), n, p, "a list such as [a, b]") {
		return
	}
	out.SetZero()
	out.Grow(len(n.items))
	out.SetLen(len(n.items))
	for i, item := range n.items {
		if item.isNull() {
			d.addf(item.at, p.index(i), "is empty: give it a value or remove it")
		}
		d.decode(item, out.Index(i), p.index(i))
	}
}

func (d decoder) decodeStrings(n *node, p path) map[string]string {
	if !d.expect(n.isMapping(), n, p, "a mapping of name: value") || n.isEmpty() {
		return nil
	}
	out := make(map[string]string, len(n.fields))
	for _, f := range n.fields {
		out[f.key.text] = ""
		if !f.value.isNull() {
			out[f.key.text] = d.decodeText(f.value, p.to(f.key.text))
		}
	}
	return out
}

func (d decoder) decodeText(n *node, p path) string {
	d.expect(n.isScalar(), n, p, "text")
	return n.text
}

func (d decoder) decodeArgs(n *node, p path) map[string]config.Arg {
	if !d.expect(n.isMapping(), n, p, "a mapping of flag: value") || n.isEmpty() {
		return nil
	}
	out := make(map[string]config.Arg, len(n.fields))
	d.checkSpellings(n, p)
	for _, f := range n.fields {
		values := f.value.items
		if !f.value.isList() && !f.value.isNull() {
			values = []*node{f.value}
		}
		var arg config.Arg
		for _, value := range values {
			arg = append(arg, d.decodeText(value, p.to(f.key.text)))
		}
		out[flagName(f.key.text)] = arg
	}
	return out
}

// checkSpellings reports a flag that a mapping sets twice, as "v" and "--v".
func (r *report) checkSpellings(args *node, p path) {
	seen := make(map[string]*node, len(args.fields))
	for _, f := range args.fields {
		if first := seen[flagName(f.key.text)]; first != nil {
			r.addf(f.key.at, p.to(f.key.text), "duplicate flag: it is already set as %s on line %d; a list of values repeats a flag",
				quote(first.text), first.at.line)
		}
		seen[flagName(f.key.text)] = f.key
	}
}

func (d decoder) decodeScalar(n *node, out reflect.Value, p path) {
	var err error
	var want string
	switch target := out.Addr().Interface().(type) {
	case *netip.Addr:
		want = "an IP address such as 192.0.2.11"
		*target, err = netip.ParseAddr(n.text)
	case *netip.Prefix:
		want = "a subnet such as 10.244.0.0/16"
		*target, err = netip.ParsePrefix(n.text)
	case encoding.TextUnmarshaler:
		if err := target.UnmarshalText([]byte(n.text)); err != nil {
			d.addf(n.at, p, "%v", err)
		}
	case *bool:
		var ok bool
		if *target, ok = booleans[strings.ToLower(n.text)]; !ok {
			d.addf(n.at, p, "%s is not true or false", quote(n.text))
		}
	case *int:
		want = "a whole number"
		*target, err = strconv.Atoi(n.text)
	case *uint16:
		want = "a port from 1 to 65535"
		var port uint64
		port, err = strconv.ParseUint(n.text, 10, 16)
		*target = uint16(port)
	default:
		out.SetString(n.text)
	}
	if err != nil {
		d.addf(n.at, p, "%s is not %s", quote(n.text), want)
	}
}
