package config

// List is a list in a struct that programs compare with ==, which a slice would forbid. The struct holds a pointer to it, so ==
// tells only whether two structs share the list. Nil is the empty list.
type List[T any] []T

// ListOf returns a list of the items, or nil if there are none.
func ListOf[T any](items ...T) *List[T] {
	if len(items) == 0 {
		return nil
	}
	return (*List[T])(&items)
}

// Items returns the items. The list may be nil.
func (l *List[T]) Items() []T {
	if l == nil {
		return nil
	}
	return *l
}
