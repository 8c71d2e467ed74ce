"""Runs a simulation. A call passes through these modules in turn:

`batch` checks its arguments and numbers its runs. `plan` picks an engine and a size of chunk.
`execute` runs the chunks through one of the `tasks`, in which one of the `drivers` (or `kernels`)
repeats one of the `steppers`, and each step plays a `round`.
"""
