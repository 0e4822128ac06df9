from triton_watchdog.cli import main

main()
