// Package talospb is the generated code of the few calls of Talos's API that skeg answers.
//
// It registers protobuf names that Talos's own Go module registers too, and a program that links both panics at its
// start. So nothing in pkg or api may import it.
package talospb
