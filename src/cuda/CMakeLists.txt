sw_part(driver SOURCES driver.c module.c USES base)
