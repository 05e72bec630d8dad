# Builds against an installed Tessel:  cmake -S . -B build && cmake --build build
cmake_minimum_required(VERSION 3.20)
project(tessel_examples C)

find_package(Tessel 0.1 REQUIRED)

tessel_add_library(llm SOURCES llm.tsl)
add_executable(attention attention.c)
target_link_libraries(attention PRIVATE llm)

tessel_add_library(block SOURCES block.tsl)
add_executable(transformer transformer.c)
target_link_libraries(transformer PRIVATE block)

add_executable(just_in_time just_in_time.c)
target_link_libraries(just_in_time PRIVATE Tessel::tessel)
