# Builds the C examples against an installation or a wheel; ../install.md shows how.
cmake_minimum_required(VERSION 3.16)
project(examples C)

find_package(irrun 0.1 REQUIRED)
add_executable(read_digit read_digit.c)
target_link_libraries(read_digit irrun::irrun)
add_executable(read_digit_static read_digit.c)
target_link_libraries(read_digit_static irrun::static)

find_package(irc QUIET) # the runtime's wheel lacks it
if(irc_FOUND)
  add_executable(sums compile_in_memory.c)
  target_link_libraries(sums irc::irc irrun::irrun)
endif()
