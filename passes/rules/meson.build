passes_sources += files('load.c')
