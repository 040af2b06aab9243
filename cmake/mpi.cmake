# Only Open MPI's headers are needed here: src/parallel/mpi.c loads the library when ranks join.
if(DUNLIN_MPI)
  pkg_check_modules(OPEN_MPI ompi-c)
endif()
if(DUNLIN_MPI AND OPEN_MPI_FOUND)
  list(TRANSFORM OPEN_MPI_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE mpi_includes)
  # The name of every release from 3.0 to 5.0.
  set_source_files_properties(src/parallel/mpi.c PROPERTIES
                              COMPILE_DEFINITIONS DN_MPI_LIBRARY="libmpi.so.40"
                              COMPILE_OPTIONS "${mpi_includes}")
endif()
