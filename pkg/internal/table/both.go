package table

// Both returns a subscriber that calls visit with a changed row as it is and as it was, where there is one.
func Both[T any](visit func(*T)) func(before, after *T) {
	return func(before, after *T) {
		for _, row := range [...]*T{after, before} {
			if row != nil {
				visit(row)
			}
		}
	}
}
