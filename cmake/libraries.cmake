# Finds the libraries that Dunlin uses. pip and other projects come here without `make`, which would
# have installed them, so a failure says how to.
find_package(Threads REQUIRED)
find_package(PkgConfig)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(ENGINE_LIBS IMPORTED_TARGET
                    json-c libpcre2-8 libutf8proc libcurl libcrypto hwloc libzip
                    libpng libjpeg libwebp libwebpdemux libexif)
  if(DUNLIN_COMMAND)
    pkg_check_modules(COMMAND_LIBS IMPORTED_TARGET libedit libevent libmicrohttpd gnutls yaml-0.1)
  endif()
endif()
if(NOT ENGINE_LIBS_FOUND OR (DUNLIN_COMMAND AND NOT COMMAND_LIBS_FOUND))
  message(FATAL_ERROR "Dunlin needs libraries that are missing. On Debian or Ubuntu:\n"
          "  apt-get install pkg-config libjson-c-dev libpcre2-dev libutf8proc-dev "
          "libcurl4-openssl-dev libssl-dev libhwloc-dev libedit-dev libevent-dev "
          "libmicrohttpd-dev libgnutls28-dev libzip-dev "
          "libyaml-dev libpng-dev libjpeg-dev libwebp-dev libexif-dev")
endif()
