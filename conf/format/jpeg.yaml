# One picture a file
takes: []
