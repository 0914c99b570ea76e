; Hands the functionals to Python as one field.
; An external sink looks up each element's name among all fields when it is set up. For the 6,373 fields of
; IS13 that is a quarter of the work on a short clip; for a single field it is next to nothing.

[componentInstances:cComponentManager]
instance[onefield].type = cDataSelector
instance[extsink].type = cExternalSink

[onefield:cDataSelector]
reader.dmLevel = func
writer.dmLevel = onefield
selectedRange = \cm[elements{0}:the range of all elements]
outputSingleField = functionals

[extsink:cExternalSink]
reader.dmLevel = onefield
